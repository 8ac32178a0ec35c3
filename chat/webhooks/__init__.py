"""Event webhooks: a workspace's subscriptions, and the sending of events to them."""
