"""One module for each entry of `STAGE_REGISTRY`, with the function `build_parts(plan, models)`."""
