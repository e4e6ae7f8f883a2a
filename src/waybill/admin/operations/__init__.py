"""What an operator can do: one module for each action, which the commands, the API and the console all call."""
