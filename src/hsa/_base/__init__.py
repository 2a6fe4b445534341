"""What every layer uses: validators, filters, seeds, units and progress reporting."""
