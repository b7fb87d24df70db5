"""For `train --time_limit`: what may be tried, what it costs, and the order of the trials."""
