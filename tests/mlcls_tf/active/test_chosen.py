from mlcls_tf.active import chosen


def test_only_a_score_on_mostly_hard_photos_gets_a_caveat(tmp_path):
    digests = [f"{number:064x}" for number in range(100)]
    assert not chosen.caveat(tmp_path, digests[:20])
    chosen.remember(tmp_path, 100, digests[:10])
    chosen.remember(tmp_path, 100, digests[5:30])

    assert chosen.caveat(tmp_path, digests[:40]).startswith("30 of these 40 photos")
    assert not chosen.caveat(tmp_path, digests[28:60])
    assert not chosen.caveat(tmp_path, digests)  # The whole pool is no harder than itself.
    assert not chosen.caveat(tmp_path, [])
