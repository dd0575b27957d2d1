#pragma once

namespace braid {

template <class T>
class List;

/// Embedded in an object so that it can join one List without allocating. It leaves its list when
/// destroyed.
template <class T>
class Link {
 public:
  explicit Link(T* owner) : owner_(owner) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { unlink(); }

  bool linked() const { return next_ != this; }

  /// The object after this one in its list, or null at the end.
  T* next() const { return next_->owner_; }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class List<T>;

  Link* previous_ = this;
  Link* next_ = this;
  T* owner_;
};

/// A first-in, first-out list of objects that it does not own.
template <class T>
class List {
 public:
  bool empty() const { return !ends_.linked(); }
  T* front() const { return ends_.next(); }
  T* back() const { return ends_.previous_->owner_; }

  /// Moves `link` to the back, out of whatever list it was in.
  void push_back(Link<T>& link) {
    link.unlink();
    link.previous_ = ends_.previous_;
    link.next_ = &ends_;
    ends_.previous_->next_ = &link;
    ends_.previous_ = &link;
  }

  /// Moves `link` to the front, out of whatever list it was in.
  void push_front(Link<T>& link) {
    link.unlink();
    link.next_ = ends_.next_;
    link.previous_ = &ends_;
    ends_.next_->previous_ = &link;
    ends_.next_ = &link;
  }

  /// Like push_back, but a link that is already queued keeps its place.
  void enlist(Link<T>& link) {
    if (!link.linked()) push_back(link);
  }

  /// Null when the list is empty.
  T* pop_front() {
    T* first = front();
    if (first != nullptr) ends_.next_->unlink();
    return first;
  }

 private:
  Link<T> ends_{nullptr};
};

}  // namespace braid
