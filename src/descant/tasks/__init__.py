"""What is being learned. A task builds its model, gives a summed loss, predicts and scores; it knows no ranks."""
