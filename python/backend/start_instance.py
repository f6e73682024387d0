"""What `headrace serve` runs for each instance of a Python model."""

if __name__ == "__main__":
    from headrace_backend.instance import main

    main()
