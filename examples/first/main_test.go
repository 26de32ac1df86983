package main

func Example() {
	main()
	// Output:
	// query tea
	// 3 <nil>
	// 3 <nil>
	// query tea
	// 4 <nil>
}
