// Go code for a host to call. Its goroutines have small stacks side by side, and its collector signals them.
package main

import "C"
import "sync"

type node struct {
	next  *node
	value int
}

//export Work
func Work() C.long {
	var group sync.WaitGroup
	sums := make([]int, 200)
	for index := range sums {
		group.Add(1)
		go func(sum *int) {
			defer group.Done()
			var list *node
			for value := 0; value < 1000; value++ {
				list = &node{list, value}
			}
			for ; list != nil; list = list.next {
				*sum += list.value
			}
		}(&sums[index])
	}
	group.Wait()
	total := 0
	for _, sum := range sums {
		total += sum
	}
	return C.long(total)
}

func main() {}
