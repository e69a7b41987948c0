"""What the stage and the rules look like from outside: rows, the error file and the rules document."""
