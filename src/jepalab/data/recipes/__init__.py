"""The shipped recipes for series, images and episodes. Copy one to start your own."""
