"""What every part of the trainer needs: errors, safe files, stored formats and the terminal."""
