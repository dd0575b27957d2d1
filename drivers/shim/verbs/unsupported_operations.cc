// Verbs that the device does not offer, and that programs reach through the tables of operations.
// With no entry there, <infiniband/verbs.h> would fail them without a word.

#include "drivers/shim/verbs/context.h"

namespace braid::shim {
namespace {

std::nullptr_t no_object(const char* verb) {
  braid_refuse_verb(verb);
  return nullptr;
}

int no_change(const char* verb) {
  braid_refuse_verb(verb);
  return EOPNOTSUPP;
}

}  // namespace

void install_refusals(verbs_context& verbs) {
  verbs.context.ops.alloc_mw = [](auto...) -> ibv_mw* { return no_object("ibv_alloc_mw"); };
  verbs.alloc_dm = [](auto...) -> ibv_dm* { return no_object("ibv_alloc_dm"); };
  verbs.alloc_null_mr = [](auto...) -> ibv_mr* { return no_object("ibv_alloc_null_mr"); };
  verbs.alloc_parent_domain = [](auto...) -> ibv_pd* {
    return no_object("ibv_alloc_parent_domain");
  };
  verbs.alloc_td = [](auto...) -> ibv_td* { return no_object("ibv_alloc_td"); };
  verbs.create_counters = [](auto...) -> ibv_counters* { return no_object("ibv_create_counters"); };
  verbs.create_wq = [](auto...) -> ibv_wq* { return no_object("ibv_create_wq"); };
  verbs.ibv_create_flow = [](auto...) -> ibv_flow* { return no_object("ibv_create_flow"); };
  verbs.open_xrcd = [](auto...) -> ibv_xrcd* { return no_object("ibv_open_xrcd"); };
  verbs.advise_mr = [](auto...) { return no_change("ibv_advise_mr"); };
  verbs.modify_cq = [](auto...) { return no_change("ibv_modify_cq"); };
  verbs.modify_qp_rate_limit = [](auto...) { return no_change("ibv_modify_qp_rate_limit"); };
  verbs.query_rt_values = [](auto...) { return no_change("ibv_query_rt_values_ex"); };
}

}  // namespace braid::shim
