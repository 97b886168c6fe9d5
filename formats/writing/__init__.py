"""What the writers of other projects' formats share."""
