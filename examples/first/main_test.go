package main

func Example() {
	main()
	// Output:
	// querying tea
	// 300
	// 300
	// querying tea
	// 350
}
