"""`semcam bench`: latency, memory and energy on this machine, and the cost of a link."""
