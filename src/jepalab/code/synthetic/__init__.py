"""Clojure drawn from a grammar, whose best possible answers are known."""
