"""Finding slips in a Clojure project, for `code check`."""
