"""The shipped recipes for series and images. Copy one to start your own."""
