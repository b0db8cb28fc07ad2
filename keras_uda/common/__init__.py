"""What every other part uses: files, records, the console and the feature store."""
