"""The adapter for Feishu and Lark."""

from bots.adapters.feishu.adapter import FeishuAdapter

__all__ = ["FeishuAdapter"]
