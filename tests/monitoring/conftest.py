from tests.monitoring.support import fresh_reads

__all__ = ["fresh_reads"]
