; Runs a table of jobs. A job is one thread's share of one kernel's trips.
;
; Each worker watches a mailbox, which holds 0 (free), 1 (taken), 2 (done) or the address of a job.
; The caller takes back any job that has not been started, so it never waits for a sleeping worker.
; Whoever waits gives way to other threads, in case there are more of them than cores.

; kernel, arrays, places, first trip, last trip + 1, whether the next job shares this kernel
%job = type { ptr, ptr, ptr, i64, i64, i64 }

declare i32 @sched_yield()

define internal i1 @swap(ptr %box, i64 %expected, i64 %new) {
  %result = cmpxchg ptr %box, i64 %expected, i64 %new acq_rel acquire
  %swapped = extractvalue { i64, i1 } %result, 1
  ret i1 %swapped
}

define internal void @work(ptr %job) {
  %fields = load %job, ptr %job
  %kernel = extractvalue %job %fields, 0
  %arrays = extractvalue %job %fields, 1
  %places = extractvalue %job %fields, 2
  %begin = extractvalue %job %fields, 3
  %end = extractvalue %job %fields, 4
  call void %kernel(ptr %arrays, ptr %places, i64 %begin, i64 %end)
  ret void
}

; A worker's loop. It returns once it has had nothing to do for about a millisecond.
define void @serve(ptr %box) {
entry:
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %work], [%longer, %rest]
  %content = load atomic i64, ptr %box monotonic, align 8
  %posted = icmp ugt i64 %content, 2
  br i1 %posted, label %take, label %rest
take:
  %taken = call i1 @swap(ptr %box, i64 %content, i64 1)
  br i1 %taken, label %work, label %rest
work:
  %job = inttoptr i64 %content to ptr
  call void @work(ptr %job)
  store atomic i64 2, ptr %box release, align 8
  br label %look
rest:
  call i32 @sched_yield()
  %longer = add i64 %idle, 1
  %bored = icmp eq i64 %longer, 2000
  br i1 %bored, label %sleep, label %look
sleep:
  ret void
}

; Posts all the jobs of one kernel but the last, does that one, and collects the others.
; Returns the first job of the next kernel.
define internal ptr @share(ptr %job, ptr %arrays, ptr %box) {
entry:
  %arrays.field = getelementptr %job, ptr %job, i64 0, i32 1
  store ptr %arrays, ptr %arrays.field
  %next = getelementptr %job, ptr %job, i64 1
  %more.field = getelementptr %job, ptr %job, i64 0, i32 5
  %more = load i64, ptr %more.field
  %last = icmp eq i64 %more, 0
  br i1 %last, label %myself, label %post
post:
  %address = ptrtoint ptr %job to i64
  %posted = call i1 @swap(ptr %box, i64 0, i64 %address)
  %next.box = getelementptr i8, ptr %box, i64 128
  %after = call ptr @share(ptr %next, ptr %arrays, ptr %next.box)
  br i1 %posted, label %collect, label %myself
collect:
  %untouched = call i1 @swap(ptr %box, i64 %address, i64 0)
  br i1 %untouched, label %myself, label %wait
wait:
  %done = call i1 @swap(ptr %box, i64 2, i64 0)
  br i1 %done, label %collected, label %rest
rest:
  call i32 @sched_yield()
  br label %wait
collected:
  ret ptr %after
myself:
  %following = phi ptr [%next, %entry], [%after, %post], [%after, %collect]
  call void @work(ptr %job)
  ret ptr %following
}

; The table is the address of the mailboxes, the address of its own end, and then the jobs.
define void @run(ptr %table, ptr %arrays) {
entry:
  %head = load { ptr, ptr }, ptr %table
  %boxes = extractvalue { ptr, ptr } %head, 0
  %end = extractvalue { ptr, ptr } %head, 1
  %first = getelementptr { ptr, ptr }, ptr %table, i64 1
  br label %kernel
kernel:
  %job = phi ptr [%first, %entry], [%next, %kernel]
  %next = call ptr @share(ptr %job, ptr %arrays, ptr %boxes)
  %finished = icmp eq ptr %next, %end
  br i1 %finished, label %finish, label %kernel
finish:
  ret void
}
