"""Crawl web sites into knowledge bases, and keep their documents in sync."""
