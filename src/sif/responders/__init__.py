"""Who answers queries, without torch: servers, filled sheets and a user's own function."""
