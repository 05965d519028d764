"""JEPAs on users' own series, images and episodes."""
