"""The JEPA for real Clojure: it ranks a shortlist of tokens, the file's own names among them."""
