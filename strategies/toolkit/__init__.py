"""The bases for strategies of your own: `Visitor`, `Interpreter` and `Transformer`, each built on the one before."""
