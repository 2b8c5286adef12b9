"""What all other packages build on: images, the criterion, errors, storage and resuming."""
