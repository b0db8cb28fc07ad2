"""Write a network's inference path in a format that needs no Keras. Internal."""
