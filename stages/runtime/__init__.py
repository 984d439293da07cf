"""What every stage needs: params, paths, errors and tracking."""
