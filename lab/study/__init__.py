"""Plan the runs of a study, train the missing ones, and update its manifest."""
