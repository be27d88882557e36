//! The words that the list settings of slurm.conf can hold, separated by blanks.

pub const ENFORCE_WORDS: &str = "all associations limits nojobs nosteps qos safe wckeys none 0 1 2 limit association";
pub const SCHEDULER_PARAMETERS: &str = "assoc_limit_stop assoc_limit_continue batch_sched_delay bf_busy_nodes \
    bf_continue bf_interval bf_job_part_count_reserve bf_max_job_array_resv bf_max_job_assoc bf_max_job_part \
    bf_max_job_start bf_max_job_test bf_max_job_user bf_max_job_user_part bf_max_time bf_min_age_reserve \
    bf_min_prio_reserve bf_node_space_size bf_one_resv_per_job bf_resolution bf_running_job_reserve bf_window \
    bf_window_linear bf_yield_interval bf_yield_sleep bf_yield_rpc_cnt build_queue_timeout default_queue_depth defer \
    defer_batch enable_user_top kill_invalid_depend max_array_tasks max_depend_depth max_rpc_cnt max_sched_time \
    max_script_size max_submit_line_size nohold_on_prolog_fail no_env_cache pack_serial_at_end partition_job_depth \
    preempt_reorder_count preempt_strict_order preempt_youngest_first requeue_delay requeue_setup_env_fail \
    salloc_wait_nodes sbatch_wait_nodes sched_interval sched_max_job_start sched_min_interval step_retry_count \
    step_retry_time bf_licenses max_switch_wait reduce_completing_frag";
pub const SELECT_PARAMETERS: &str = "CR_CPU CR_CPU_Memory CR_Core CR_Core_Memory CR_Socket CR_Socket_Memory \
    CR_Memory CR_LLN CR_Pack_Nodes NONE CR_ONE_TASK_PER_CORE CR_CORE_DEFAULT_DIST_BLOCK ENFORCE_BINDING_GRES \
    ONE_TASK_PER_SHARING_GRES LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ CR_NO_DIST_TOPO_BLOCK";
pub const PRIORITY_FLAGS: &str = "ACCRUE_ALWAYS CALCULATE_RUNNING DEPTH_OBLIVIOUS FAIR_TREE NO_FAIR_TREE INCR_ONLY \
    MAX_TRES MAX_TRES_GRES NO_NORMAL_ALL NO_NORMAL_ASSOC NO_NORMAL_PART NO_NORMAL_QOS NO_NORMAL_TRES \
    SMALL_RELATIVE_TO_TIME";
pub const PREEMPT_MODES: &str = "OFF CANCEL REQUEUE SUSPEND GANG WITHIN PRIORITY CLUSTER ON";
