package schemas

// The NATS subjects and streams that users touch.
const (
	SubmitSubject   = "rekindle.submit"
	RejectedSubject = "rekindle.rejected"
	ProgressStream  = "REKINDLE_PROGRESS"
	LogsStream      = "REKINDLE_LOGS"
)

// The headers of a message on a logs subject, whose body is raw output.
const (
	StreamHeader      = "Rekindle-Stream"
	AttemptHeader     = "Rekindle-Attempt"
	IncarnationHeader = "Rekindle-Incarnation"
	OffsetHeader      = "Rekindle-Offset"
)

// ProgressSubject carries a task's events. The id "*" matches every task.
func ProgressSubject(id string) string { return "rekindle.progress." + id }

// LogsSubject carries a task's output. The id "*" matches every task.
func LogsSubject(id string) string { return "rekindle.logs." + id }

// SignalSubject takes signals of one name for a task. Either may be "*".
func SignalSubject(id, name string) string { return "rekindle.signal." + id + "." + name }

// ScheduleSubject is followed by a schedule's id, to set it, or by ID.pause, ID.resume, ID.run or ID.rm.
const ScheduleSubject = "rekindle.schedule."
