from mlcls_tf.active import pool


def test_chunks_grow_past_64_photos_only_while_they_are_brief(monkeypatch):
    now, sizes, found = [0], pool.chunk_sizes(16), []
    monkeypatch.setattr(pool.time, "monotonic", lambda: now[0])
    for seconds in (60, 60, 60, 1, 1, 1, 1, 60, 60):
        found.append(next(sizes))
        now[0] += seconds
    assert found == [16, 32, 64, 64, 128, 256, 512, 512, 256]
