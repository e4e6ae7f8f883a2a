"""The console: server-rendered pages on the functions that the API and the commands use."""
