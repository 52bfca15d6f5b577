"""What `status`, `why` and the dashboard show. Nothing here changes anything."""
