"""One task for each group of models that are trained together: its examples, its loss and its validation score."""
