"""Knowledge gaps: the questions that the documents did not cover."""
