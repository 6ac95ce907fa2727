"""Did saving, loading or fine-tuning change a policy, and where?"""
