"""Stage 3: decides which rank and which data set each row goes to."""
