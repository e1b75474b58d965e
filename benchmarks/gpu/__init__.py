"""All that needs a GPU, in stages of under ten minutes, and the bundle that runs them offline."""
