"""What every command needs: flags, errors, limits and safe writes."""
