"""The output of `lab.describe`: a model's equations, diagrams and costs."""
