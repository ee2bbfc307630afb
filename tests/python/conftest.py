def pytest_addoption(parser):
    parser.addoption(
        "--float-step", type=int, default=40009, help="test maths at every so many float32s"
    )
