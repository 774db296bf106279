"""The replication: runs, records and verdicts. It is built on the method, and is not a public interface."""
