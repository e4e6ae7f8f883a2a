"""One module for each page of the console, with the forms that the page posts."""
