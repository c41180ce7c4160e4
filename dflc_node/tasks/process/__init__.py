"""Running a task in processes of its own, which hold no keys and can be killed.

    node or `init` (group.py)
      keeper.py            kills all below it when its parent goes, however that went
        worker.py          the task, on the main thread

With `processes` above 1, `launcher.py` stands between the keeper and that many workers.
"""
