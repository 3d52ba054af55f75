from micro_engine.program import Code, Symbols, unique_name


def piece(title, text, *needs):
    return Code(unique_name(title, text), text, needs)


def test_a_name_has_a_suffix_only_where_two_would_collide():
    first, second, other = piece("gemm", "a"), piece("gemm", "b"), piece("pool", "c")
    symbols = Symbols([piece("conv", "d", first, other), second, first])
    text = f"{first.name}(); {second.name}(); {other.name}_parameters p; yours__0123abcd();"
    assert symbols.resolve(text) == "gemm(); gemm_2(); pool_parameters p; yours__0123abcd();"


def test_a_suffix_avoids_the_names_of_other_pieces():
    pieces = [Code("gain", ""), piece("gain", "a"), piece("gain_2", "b")]
    symbols = Symbols(pieces)
    assert [symbols.resolve(each.name) for each in pieces] == ["gain", "gain_2", "gain_2_2"]
