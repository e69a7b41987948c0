"""What all parts share: the shapes in which rows travel, and the changes of status that are allowed."""
