#include "backends/cpu/kernels/tile_linker.hpp"

#include <algorithm>

#include "backends/cpu/kernels/tile_stages.hpp"

namespace plait::cpu {
namespace {

using Line = TileListing::Line;
using Register = TileListing::Register;

bool continues(const Line& chain, const Line& line) {
  return chain.stage && line.stage && chain.list == line.list &&
         chain.finished_totals == line.finished_totals && chain.op.row_count == line.op.row_count &&
         chain.op.lane_count == line.op.lane_count;
}

bool reads(const Line& line, int place) { return std::ranges::contains(line.op.from, place); }

class Linker {
 public:
  Linker(TileListing listing, Isa isa)
      : listing_(std::move(listing)),
        code_(listing_.code),
        lines_(listing_.lines),
        isa_(isa),
        first_literal_(code_.source_place + 1 + static_cast<int>(listing_.registers.size())),
        last_read_(first_literal_, -1) {}

  TileCode run() {
    keep_chains_together();
    for (int position = 0; position < std::ssize(lines_); ++position) {
      for (const int place : lines_[position].op.from) {
        if (place >= 0) last_read_[place] = position;
      }
    }
    code_.places.resize(first_literal_ + code_.literals.size(), {-1, 0});
    code_.scratch_bytes = round_up(std::ssize(code_.places) * int64_t{sizeof(Place)}, 64);
    for (int position = 0; position < std::ssize(lines_); ++position) add(position);
    return std::move(code_);
  }

 private:
  // A line that would break a chain, and only prepares a register without its help, goes before it.
  void keep_chains_together() {
    auto start = lines_.begin();
    for (auto line = lines_.begin(); line != lines_.end(); ++line) {
      if (continues(*start, *line)) continue;
      const Register* written = listing_.register_at(line->op.to);
      const bool is_main = line->stage && line->op.row_count == TileOp::rows;
      const bool independent = start->stage && !is_main && start->list == line->list && written &&
                               written->alias < 0 &&
                               std::none_of(
                                   start, line,
                                   [&](const Line& link) {
                                     return reads(*line, link.op.to) || link.op.to == line->op.to ||
                                            !is_private(link.op.to);
                                   });
      start = independent ? std::rotate(start, line, line + 1) : line;
    }
  }

  bool is_private(int place) {
    const Register* held = listing_.register_at(place);
    return held && held->alias < 0;
  }

  int resolved(int place) {
    const Register* held = listing_.register_at(place);
    if (held && held->alias >= 0) return held->alias;
    return place <= TileListing::kFirstLiteral ? first_literal_ + TileListing::kFirstLiteral - place
                                               : place;
  }

  bool continued_at(int position) const {
    return position > 0 && position < std::ssize(lines_) &&
           continues(lines_[position - 1], lines_[position]);
  }

  // The place whose value is in the registers when the line at `position` starts, or -1.
  int running_at(int position) const {
    if (!continued_at(position)) return -1;
    const Line& before = lines_[position - 1];
    return is_sink(*before.stage) ? before.op.from[0] : before.op.to;
  }

  // Whether all that read the line's result find it in the registers.
  bool stays_in_registers(int position) {
    const int place = lines_[position].op.to;
    for (int next = position + 1; is_private(place) && running_at(next) == place; ++next) {
      if (std::ranges::count(lines_[next].op.from, place) != 1) return false;
      if (last_read_[place] == next) return true;
    }
    return false;
  }

  std::vector<TileOp>& list(int number) {
    if (number == 0) return code_.prologue;
    TileCode::Pass& pass = code_.passes[(number - 1) / 3];
    std::vector<TileOp>* const parts[] = {&pass.once, &pass.publish, &pass.each};
    return *parts[(number - 1) % 3];
  }

  void add(int position) {
    Line& line = lines_[position];
    std::vector<TileOp>& ops = list(line.list);
    if (!continued_at(position)) settled_spares_ = spare_.size();
    for (const int place : line.op.from) release(place, position);

    const int to = line.op.to;
    const bool is_stored = !stays_in_registers(position);
    if (is_stored) allocate(to, line.elementwise);
    if (!line.stage) {
      line.op.has_room = is_private(to);
      line.op.to = resolved(to);
      for (int& place : line.op.from) place = resolved(place);
      ops.push_back(std::move(line.op));
      return;
    }
    if (!continued_at(position))
      ops.push_back({nullptr, -1, {-1, -1, -1}, line.op.row_count, line.op.lane_count});
    std::vector<Stage>& stages = ops.back().stages;
    add_stages(position, stages);
    if (is_stored) {
      add_stage(stages,
                is_sink(*line.stage)
                    ? Stage::Spec{line.stage->kind, line.stage->fn, line.stage->dtype}
                    : Stage::Spec{Stage::Kind::store},
                to);
      stages.back().has_room = line.op.row_count == TileOp::one && is_private(to);
    }
    ops.back().reduces_rows |= line.stage->kind == Stage::Kind::reduce_rows;
    if (!continued_at(position + 1)) choose_chain(isa_, ops.back());
  }

  void add_stage(std::vector<Stage>& stages, const Stage::Spec& spec, int first = -1,
                 int second = -1) {
    const int bytes = spec.kind == Stage::Kind::reduce_lanes ? 0 : bits_of(spec.dtype) / 8;
    stages.push_back({code_of(spec),
                      places_of(spec),
                      {first == -1 ? 0 : resolved(first), second == -1 ? 0 : resolved(second)},
                      {spec.splats & 1 ? 0 : bytes, spec.splats & 2 ? 0 : bytes}});
  }

  // Leaves the line's result as the running value.
  void add_stages(int position, std::vector<Stage>& stages) {
    const auto& from = lines_[position].op.from;
    Stage::Spec spec = *lines_[position].stage;
    if (spec.kind == Stage::Kind::load) return add_stage(stages, spec, from[0]);

    const auto* running = std::ranges::find(from, running_at(position));
    if (running == std::end(from) || *running == -1) {
      running = from;
      add_stage(stages, {.kind = Stage::Kind::load, .splats = spec.splats & 1}, from[0]);
    }
    if (is_sink(spec)) return;
    spec.position = static_cast<int>(running - from);
    const int first = spec.position == 0, second = spec.position == 2 ? 1 : 2;
    spec.splats = (spec.splats >> first & 1) | (spec.splats >> second & 1) << 1;
    if (spec.position == 1 && commutes(spec.fn)) spec.position = 0;
    add_stage(stages, spec, from[first], from[second]);
  }

  void release(int place, int position) {
    // What one list wrote may be read again by each run of a later list.
    if (!is_private(place) || last_read_[place] != position || code_.places[place].at < 0 ||
        listing_.register_at(place)->list != lines_[position].list) {
      return;
    }
    last_read_[place] = -1;
    spare_.push_back(place);
  }

  void allocate(int place, bool elementwise) {
    if (!is_private(place) || code_.places[place].at >= 0) return;
    const Register& wanted = *listing_.register_at(place);
    code_.places[place] = {code_.scratch_bytes, wanted.row_step};
    for (size_t i = spare_.size(); i-- > 0;) {
      // What the current op or chain is still reading can only be overwritten element for element.
      const Register& offered = *listing_.register_at(spare_[i]);
      const bool in_place =
          elementwise && wanted.row_step > 8 && offered.row_step == wanted.row_step;
      if (offered.bytes != wanted.bytes || (i >= settled_spares_ && !in_place)) continue;
      code_.places[place].at = code_.places[spare_[i]].at;
      spare_.erase(spare_.begin() + static_cast<int64_t>(i));
      settled_spares_ -= i < settled_spares_;
      return;
    }
    code_.scratch_bytes += wanted.bytes;
  }

  TileListing listing_;
  TileCode& code_;
  std::vector<Line>& lines_;
  Isa isa_;
  int first_literal_;
  std::vector<int> last_read_;  // For each place, the position of that line.
  std::vector<int> spare_;      // Places whose memory is free, the most recently used last.
  size_t settled_spares_ = 0;   // Those that were free before the current op or chain.
};

}  // namespace

TileCode link(TileListing listing, Isa isa) { return Linker(std::move(listing), isa).run(); }

}  // namespace plait::cpu
