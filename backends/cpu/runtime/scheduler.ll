; The native side of `thread_pool.py`: it runs a list of kernels, sharing each one's tasks among a team of threads.
;
; Every member has a range of tasks, packed as (first << 32 | end). It takes from the front of its own, and then
; from the back of the others'. Neighbouring layers thus keep a part of the image in the same core's cache, and
; a member that is asleep or slow holds nobody up. A claim is a compare-and-swap, and the step is read only after
; it, when the leader cannot move on; so a late member never sees a step that is over.

%Step = type { ptr, ptr, i64, i64 }  ; kernel, buffers, tasks, members that it is worth
; The fields that different threads write lie 128 bytes apart.
%Team = type { i64, i64, ptr, ptr, i64, [11 x i64], i64, [15 x i64], [0 x [16 x i64]] }
;              size, busy, step, scratch, scratch bytes for each member, tasks done, ranges

declare void @relax()
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define internal i1 @claim(ptr %team, i64 %member, i64 %owner) {
  %slot = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %owner
  %range = load atomic i64, ptr %slot monotonic, align 8
  %first = lshr i64 %range, 32
  %end = and i64 %range, 4294967295
  %any = icmp ult i64 %first, %end
  br i1 %any, label %try, label %empty
empty:
  ret i1 false
try:
  %left = sub i64 %end, %first
  %rounded = add i64 %left, 2
  %count = udiv i64 %rounded, 3
  %own = icmp eq i64 %member, %owner
  %back = sub i64 %end, %count
  %from = select i1 %own, i64 %first, i64 %back
  %shifted = shl i64 %count, 32
  %without_front = add i64 %range, %shifted
  %without_back = sub i64 %range, %count
  %rest = select i1 %own, i64 %without_front, i64 %without_back
  %outcome = cmpxchg ptr %slot, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %work, label %again
work:
  %step_at = getelementptr %Team, ptr %team, i64 0, i32 2
  %step = load ptr, ptr %step_at
  %scratch_at = getelementptr %Team, ptr %team, i64 0, i32 3
  %scratch = load ptr, ptr %scratch_at
  %bytes_at = getelementptr %Team, ptr %team, i64 0, i32 4
  %bytes = load i64, ptr %bytes_at
  %offset = mul i64 %bytes, %member
  %mine = getelementptr i8, ptr %scratch, i64 %offset
  %to = add i64 %from, %count
  call void @run_tasks(ptr %step, i64 %from, i64 %to, ptr %mine)
  %done_at = getelementptr %Team, ptr %team, i64 0, i32 6
  %before = atomicrmw add ptr %done_at, i64 %count release
  br label %again
again:
  ret i1 true
}

define internal void @run_tasks(ptr %step, i64 %from, i64 %to, ptr %scratch) {
  %kernel = load ptr, ptr %step
  %buffers_at = getelementptr %Step, ptr %step, i64 0, i32 1
  %buffers = load ptr, ptr %buffers_at
  call void %kernel(ptr %buffers, i64 %from, i64 %to, ptr %scratch)
  ret void
}

; Works until every range has been seen empty, starting with the member's own.
define internal void @drain(ptr %team, i64 %member) {
entry:
  %size = load i64, ptr %team
  br label %loop
loop:
  %distance = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = add i64 %member, %distance
  %owner = urem i64 %sum, %size
  %found = call i1 @claim(ptr %team, i64 %member, i64 %owner)
  %further = add i64 %distance, 1
  %next = select i1 %found, i64 %distance, i64 %further
  %more = icmp ult i64 %next, %size
  br i1 %more, label %loop, label %exit
exit:
  ret void
}

; A worker's life while it is awake. It returns once the team has been idle for `patience` rounds.
define void @assist(ptr %team, i64 %member, i64 %patience) {
entry:
  %busy_at = getelementptr %Team, ptr %team, i64 0, i32 1
  br label %loop
loop:
  %idle = phi i64 [ 0, %entry ], [ %next, %loop ]
  call void @drain(ptr %team, i64 %member)
  call void @relax()
  %busy = load atomic i64, ptr %busy_at monotonic, align 8
  %is_busy = icmp ne i64 %busy, 0
  %longer = add i64 %idle, 1
  %next = select i1 %is_busy, i64 0, i64 %longer
  %stay = icmp ult i64 %next, %patience
  br i1 %stay, label %loop, label %exit
exit:
  ret void
}

define internal void @share(ptr %team, ptr %step, i64 %tasks, i64 %members) {
entry:
  %step_at = getelementptr %Team, ptr %team, i64 0, i32 2
  store ptr %step, ptr %step_at
  %done_at = getelementptr %Team, ptr %team, i64 0, i32 6
  store atomic i64 0, ptr %done_at monotonic, align 8
  br label %deal
deal:
  %member = phi i64 [ 0, %entry ], [ %next, %deal ]
  %next = add i64 %member, 1
  %low = mul i64 %tasks, %member
  %high = mul i64 %tasks, %next
  %first = udiv i64 %low, %members
  %end = udiv i64 %high, %members
  %shifted = shl i64 %first, 32
  %range = or i64 %shifted, %end
  %slot = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %member
  store atomic i64 %range, ptr %slot release, align 8
  %more = icmp ult i64 %next, %members
  br i1 %more, label %deal, label %work
work:
  call void @drain(ptr %team, i64 0)
  br label %wait
wait:
  %done = load atomic i64, ptr %done_at acquire, align 8
  %finished = icmp eq i64 %done, %tasks
  br i1 %finished, label %exit, label %pause
pause:
  call void @relax()
  br label %wait
exit:
  ret void
}

; Completes `count` steps, which come with the offset of their arguments, and with a condition in place of their tasks.
; `needs` gets the most scratch bytes and members of any step.
define void @measure(ptr %steps, i64 %count, ptr %needs) {
entry:
  %answer = alloca [2 x i64]
  %bytes_at = getelementptr i64, ptr %answer, i64 1
  br label %loop
loop:
  %index = phi i64 [ 0, %entry ], [ %next, %record ]
  %most_bytes = phi i64 [ 0, %entry ], [ %more_bytes, %record ]
  %most_members = phi i64 [ 1, %entry ], [ %more_members, %record ]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %look, label %exit
look:
  %next = add i64 %index, 1
  %step = getelementptr %Step, ptr %steps, i64 %index
  %buffers_at = getelementptr %Step, ptr %step, i64 0, i32 1
  %offset = load i64, ptr %buffers_at
  %buffers = getelementptr i8, ptr %steps, i64 %offset
  store ptr %buffers, ptr %buffers_at
  store [2 x i64] zeroinitializer, ptr %answer
  %tasks_at = getelementptr %Step, ptr %step, i64 0, i32 2
  %condition = load i64, ptr %tasks_at
  %runs = icmp sgt i64 %condition, 0
  br i1 %runs, label %ask, label %record
ask:
  call void @run_tasks(ptr %step, i64 0, i64 0, ptr %answer)
  br label %record
record:
  %tasks = load i64, ptr %answer
  store i64 %tasks, ptr %tasks_at
  %members_at = getelementptr %Step, ptr %step, i64 0, i32 3
  %worth = load i64, ptr %members_at
  %useful = call i64 @llvm.smin.i64(i64 %worth, i64 %tasks)
  %fits = icmp ult i64 %tasks, 2147483648  ; two task numbers share a word
  %members = select i1 %fits, i64 %useful, i64 1
  store i64 %members, ptr %members_at
  %bytes = load i64, ptr %bytes_at
  %more_bytes = call i64 @llvm.smax.i64(i64 %most_bytes, i64 %bytes)
  %more_members = call i64 @llvm.smax.i64(i64 %most_members, i64 %members)
  br label %loop
exit:
  store i64 %most_bytes, ptr %needs
  %second = getelementptr i64, ptr %needs, i64 1
  store i64 %most_members, ptr %second
  ret void
}

; Runs `count` steps in order. Without a team, the caller does them alone.
define void @lead(ptr %steps, i64 %count, ptr %scratch, i64 %bytes, ptr %team) {
entry:
  %has_team = icmp ne ptr %team, null
  %busy_at = getelementptr %Team, ptr %team, i64 0, i32 1
  br i1 %has_team, label %begin, label %loop
begin:
  %scratch_at = getelementptr %Team, ptr %team, i64 0, i32 3
  store ptr %scratch, ptr %scratch_at
  %bytes_at = getelementptr %Team, ptr %team, i64 0, i32 4
  store i64 %bytes, ptr %bytes_at
  store atomic i64 1, ptr %busy_at monotonic, align 8
  br label %loop
loop:
  %index = phi i64 [ 0, %entry ], [ 0, %begin ], [ %next, %choose ], [ %next, %alone ], [ %next, %together ]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %choose, label %finish
choose:
  %next = add i64 %index, 1
  %step = getelementptr %Step, ptr %steps, i64 %index
  %tasks_at = getelementptr %Step, ptr %step, i64 0, i32 2
  %tasks = load i64, ptr %tasks_at
  %any = icmp sgt i64 %tasks, 0
  br i1 %any, label %weigh, label %loop
weigh:
  %members_at = getelementptr %Step, ptr %step, i64 0, i32 3
  %members = load i64, ptr %members_at
  %is_large = icmp ugt i64 %members, 1
  %is_shared = and i1 %is_large, %has_team
  br i1 %is_shared, label %together, label %alone
alone:
  call void @run_tasks(ptr %step, i64 0, i64 %tasks, ptr %scratch)
  br label %loop
together:
  call void @share(ptr %team, ptr %step, i64 %tasks, i64 %members)
  br label %loop
finish:
  br i1 %has_team, label %end, label %exit
end:
  store atomic i64 0, ptr %busy_at monotonic, align 8
  br label %exit
exit:
  ret void
}
