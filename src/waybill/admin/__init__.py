"""What an operator can see and do. The API, the commands and the console are thin faces on it."""
