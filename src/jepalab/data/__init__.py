"""JEPAs on users' own series and images."""
