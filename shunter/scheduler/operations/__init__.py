"""What an operator can see and do, as functions that return data. The command line and the API both call them."""
